from roicrop_cli.main import main

main()
