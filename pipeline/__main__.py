from pipeline._cli import main

main()
