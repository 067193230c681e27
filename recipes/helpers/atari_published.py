"""Published Atari figures. Nothing here was measured by this project.

Random and human scores are from DeepMind's dqn_zoo (Quan and Ostrovski, 2020). The agents' scores are from Table 5 of
the HyperFQI paper (Li, Xu and Luo): no sticky actions, the best policy in hindsight, 200 games.
"""

RANDOM_AND_HUMAN = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "DemonAttack": (152.1, 1971.0),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0.0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "RoadRunner": (11.5, 7845.0),
    "Seaquest": (68.4, 42054.7),
    "Solaris": (1236.3, 12326.7),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0.0, 1187.5),
}

# The table's heading says 2M steps for all. The paper's text says that DDQN, Rainbow and HyperDQN were read off the
# first "20M steps" of longer runs, which may mean frames.
BUDGETS = {
    "DDQN": "2M steps by the table, 20M by the text",
    "DER": "2M steps",
    "Rainbow": "2M steps by the table, 20M by the text",
    "HyperDQN": "2M steps by the table, 20M by the text",
    "HyperFQI": "2M steps",
}

# In the order of BUDGETS.
SCORES = {
    "Alien": (722.7, 1642.2, 1167.1, 862.0, 1830.2),
    "Amidar": (61.4, 476.0, 374.0, 140.0, 800.4),
    "Assault": (815.3, 488.3, 2725.2, 494.2, 3276.2),
    "Asterix": (2471.1, 1305.3, 3213.3, 713.3, 2370.2),
    "BankHeist": (7.4, 460.5, 411.1, 272.7, 430.3),
    "BattleZone": (3925.0, 19202.5, 19379.7, 11266.7, 29399.0),
    "Boxing": (26.7, 1.7, 69.9, 6.8, 74.0),
    "Breakout": (2.0, 6.5, 137.3, 11.9, 54.8),
    "ChopperCommand": (354.6, 1488.9, 1769.4, 846.7, 2957.2),
    "CrazyClimber": (53166.5, 36311.1, 110215.8, 42586.7, 121855.8),
    "DemonAttack": (1030.8, 955.3, 45961.3, 2197.7, 5852.0),
    "Freeway": (5.1, 32.8, 32.4, 30.9, 32.2),
    "Frostbite": (358.3, 3628.3, 3648.7, 724.7, 4583.9),
    "Gopher": (569.8, 742.1, 4938.0, 1880.0, 7365.8),
    "Hero": (2772.9, 15409.4, 11202.3, 9140.3, 12324.7),
    "Jamesbond": (15.0, 462.1, 773.1, 386.7, 951.6),
    "Kangaroo": (134.9, 8852.3, 6456.1, 3393.3, 8517.1),
    "Krull": (6583.3, 3786.7, 8328.5, 5488.7, 8222.6),
    "KungFuMaster": (12497.2, 15457.0, 25257.8, 12940.0, 23821.2),
    "MsPacman": (1912.3, 2333.7, 1861.1, 1305.3, 3182.3),
    "Pong": (-15.4, 20.6, 5.1, 20.5, 20.5),
    "PrivateEye": (37.8, 900.9, 100.0, 64.5, 171.9),
    "Qbert": (1319.4, 12345.5, 7885.3, 5793.3, 12021.9),
    "RoadRunner": (3693.5, 14663.0, 33851.0, 7000.0, 28789.4),
    "Seaquest": (367.6, 662.0, 1524.7, 370.7, 2732.4),
    "UpNDown": (3422.8, 6806.3, 39187.1, 4080.7, 19719.2),
}

# An IQM needs the single runs, so it cannot be worked out from SCORES. These are from the paper's Table 1.
IQM = {"DDQN": "0.13 (0.11, 0.15)", "HyperFQI": "1.22 (1.15, 1.30)"}

# Means of 10 seeds with sticky actions, at these steps. From the results that Fujimoto and others (2025) released.
MRQ_STEPS = (500_000, 1_000_000, 2_000_000)
MRQ_SCORES = {
    "Alien": (2133.6, 2471.4, 2882.7),
    "Amidar": (377.9, 443.1, 506.0),
    "Assault": (839.2, 1125.9, 1269.0),
    "Asterix": (1873.0, 2216.5, 2809.5),
    "BankHeist": (382.8, 542.7, 763.4),
    "BattleZone": (14250.0, 16520.0, 17610.0),
    "Boxing": (93.7, 95.4, 96.3),
    "Breakout": (18.8, 25.6, 35.6),
    "ChopperCommand": (3177.0, 4348.0, 5246.0),
    "CrazyClimber": (89106.0, 104766.0, 111366.0),
    "DemonAttack": (2078.2, 4660.8, 5614.6),
    "Freeway": (31.6, 31.8, 32.2),
    "Frostbite": (3524.3, 4003.9, 4149.4),
    "Gopher": (3179.2, 4936.2, 13690.0),
    "Gravitar": (260.0, 275.5, 321.5),
    "Hero": (7703.0, 8391.6, 12372.8),
    "Jamesbond": (524.0, 551.5, 568.0),
    "Kangaroo": (2573.0, 4833.0, 9076.0),
    "Krull": (8728.1, 8660.3, 9293.9),
    "KungFuMaster": (19454.0, 26150.0, 26739.0),
    "MontezumaRevenge": (10.0, 12.0, 60.0),
    "MsPacman": (3620.6, 4395.2, 4558.0),
    "Pitfall": (-1.1, -8.4, -20.0),
    "Pong": (11.2, 15.0, 17.5),
    "PrivateEye": (99.0, 100.0, 99.0),
    "Qbert": (3524.5, 3600.0, 3816.8),
    "RoadRunner": (19708.0, 27152.0, 44593.0),
    "Seaquest": (1769.9, 2660.1, 3222.5),
    "Solaris": (912.6, 1262.6, 1527.2),
    "UpNDown": (14481.4, 26477.3, 55783.6),
    "Venture": (0.0, 0.0, 19.0),
}

# Means of 5 seeds at 2M steps, without sticky actions. From the results that the paper's authors released with their
# code. Unlike SCORES, these are of the final policy.
HARD_EXPLORATION = {
    "Alien": 2107.4,
    "Freeway": 31.8,
    "Gravitar": 673.0,
    "Hero": 12216.2,
    "Pitfall": -43.1,
    "Qbert": 10491.0,
    "Solaris": 684.4,
    "Venture": 74.0,
}
