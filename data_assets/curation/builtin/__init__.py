"""The steps that come with the package. They use the interface that users' own steps have."""
