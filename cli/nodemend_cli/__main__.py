from nodemend_cli.main import main

main()
