from codemode.cli.main import main

main()
