"""HL-Net: Heterophily Learning Network for Scene Graph Generation (Lin et al., CVPR 2022)."""
