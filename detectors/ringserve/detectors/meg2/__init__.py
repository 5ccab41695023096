"""The MEG II drift chamber and timing counter: geometry, features and a fast simulation."""
