from hermesbridge.cli import main

main()
