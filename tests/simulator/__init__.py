"""One simulator for every test: a scripted host, a scripted server, and the real `campaign` between them."""
