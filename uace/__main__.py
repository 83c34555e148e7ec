from uace.cli import main

main()
