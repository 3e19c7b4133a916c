"""Relation models as plain torch modules. They know nothing of the host, configs or data sets.

Shape letters, used throughout this package:

    B  images in the batch          O  objects in the batch        N  objects in its fullest image
    M  ordered pairs in the batch   K  object classes              C  predicate classes
    D  feature width                R  regions                     T  (object, unordered pair) triples

K and C include background, which is class 0.
"""
