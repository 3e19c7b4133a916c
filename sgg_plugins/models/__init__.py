"""Relation models as plain torch modules. They know nothing of the host, configs or data sets.

Each capital letter has one meaning throughout this package. Sizes:

    B  images in the batch            K  object classes, with background as class 0
    O  objects in the batch           P  predicate classes, with background as class 0
    N  objects in its fullest image   D  a feature width
    M  ordered pairs in the batch     E  the width of a word vector
    R  regions, which are any boxes   C  channels of a feature map
    T  triples: an object with an unordered pair of two others

    U  HL-Net's attention layers      F  KWGNN's filters (its paper's C)
    S  HL-Net's propagation steps (its paper's K)

Matrices: W is any learned one, X, Y and Z hold features as rows, and I is the identity. KWGNN's graph has the
adjacency A, the Laplacian L, the incidence matrix J and G = J Jᵀ.

Small letters are those of the paper at hand, except that HL-Net's spatial feature B_ij is written b_ij.
"""
