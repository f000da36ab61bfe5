"""Writing locks: of pins, of bases, and of the packages that each stage installs."""
