def patch_up(shares, cents):
    shares[-1] += cents - sum(shares)
