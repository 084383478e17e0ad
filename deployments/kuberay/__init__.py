"""The manifests that `adaptive render` prints."""
