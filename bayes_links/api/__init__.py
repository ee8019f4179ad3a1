"""The public classes and functions, which document their arguments and delegate."""
