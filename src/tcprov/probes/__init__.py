"""Scripts that the served interpreter runs. They import nothing from tcprov, and run on 3.8."""
