"""How to build, test and publish. A setting's one declaration gives its flag and its option."""
