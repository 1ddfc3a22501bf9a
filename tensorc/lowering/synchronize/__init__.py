"""The third phase orders a GPU kernel's threads and its asynchronous instructions."""
