"""A converted model beside its original: how far apart they are, which nodes do that, and mixtures."""
