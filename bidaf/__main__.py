"""python -m bidaf"""

from bidaf.cli.model_commands import main

if __name__ == "__main__":
    main()
