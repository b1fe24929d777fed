"""`python -m fairgrant` is the `fairgrant` command."""

from fairgrant.cli import main

if __name__ == "__main__":
    main(prog_name="fairgrant")
