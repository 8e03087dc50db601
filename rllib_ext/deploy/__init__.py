"""Using a stored policy: scoring it, filming it and exporting it. Needs no Ray, and unpickles nothing."""
