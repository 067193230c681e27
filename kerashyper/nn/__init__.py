"""The hypermodel as Keras layers and losses, and scikit-learn estimators on them."""
