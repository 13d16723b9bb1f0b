from npuq.cli import main

main()
