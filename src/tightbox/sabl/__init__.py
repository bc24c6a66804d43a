"""Side-Aware Boundary Localization (Wang et al., ECCV 2020)."""
