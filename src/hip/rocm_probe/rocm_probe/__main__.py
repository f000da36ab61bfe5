from rocm_probe.cli import main

raise SystemExit(main())
