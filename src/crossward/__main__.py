from crossward.cli.main import main

main()
