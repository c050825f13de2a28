from data_assets.cli.main import main

main()
