"""The data folder and its database. The relay imports `data_folder`, so this file stays empty."""
