from npuplan.cli import main

main(prog_name="npuplan")
