"""The compiled simulator. Positions, velocities and headings are complex numbers, `x + yj`.

Units are the server's: metres, cycles of 0.1 s, and degrees from +x towards +y.
"""
