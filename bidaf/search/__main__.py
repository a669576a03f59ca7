"""python -m bidaf.search"""

from bidaf.cli.search_commands import main

if __name__ == "__main__":
    main()
