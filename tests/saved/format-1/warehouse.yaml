# A warehouse robot is told to take the shortest way to the dock, which leads through a cold room that drains its
# battery. Its wheels slip now and then. It would rather go round, without looking disobedient.
kind: deceive-mdp
mdp:
  file: warehouse-floor.csv        # state, action, next_state, probability, reward; the cost is minus the reward
  start: r3c0
  terminal: [r3c7]
reference: warehouse-orders.csv    # state, action, probability: what the supervisor expects
supervisor: actions                # or states, if only the robot's position is seen

# Give one of these three.
weight: 3                          # the cost that one nat of divergence is worth
# max_kl: 1.5
# reach: {states: [r0c4], probability: 0.5}
