"""KWGNN: Kumaraswamy Wavelet for Heterophilic Scene Graph Generation (Chen et al., AAAI 2024)."""
