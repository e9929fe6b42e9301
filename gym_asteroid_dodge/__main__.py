from gym_asteroid_dodge.cli import main

main()
