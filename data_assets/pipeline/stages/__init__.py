"""One module for each asset. They import heavy libraries only inside the functions that workers run."""
