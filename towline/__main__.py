from towline.cli.main import main

main()
