# A courier is seen moving through twelve places:
#
#     depot  >   school  >     park  >     tower
#       ^                                    v
#     market     roadworks >   bridge >    mill
#                                            v
#     station >  library >     square >    cafe (waits)
#
# We guess that only the cafe matters, which is the table's reward. Does that explain the
# detour from the market? And which reward explains it best?
kind: irl

mdp:
  file: courier-streets.csv   # columns: state, action, next_state, probability, and optionally reward
  discount: 0.9
policy: courier-policy.csv    # columns: state, action, and optionally probability

max_reward: 1
penalty: 0.5                  # more gives a sparser reward
