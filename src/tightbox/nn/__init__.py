"""Parts that every detector shares.

Axes: B images, N priors, G objects, R regions, K keys, C channels. Boxes are float32 pixel xyxy.
"""
