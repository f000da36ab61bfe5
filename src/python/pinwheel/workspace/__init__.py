"""What the user declared: flags, BUILD, bake, compose and flavor files, read into plans."""
