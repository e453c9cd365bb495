from lmir_es.cli import main

main()
