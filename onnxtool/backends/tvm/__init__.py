"""The Apache TVM compiler."""
