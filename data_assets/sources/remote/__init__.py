"""Sources on other machines: the Hub, web servers, and whatever fsspec has a driver for."""
