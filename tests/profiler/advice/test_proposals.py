from tpugraphs.profiler.advice.proposals import Advice, Proposal, select_compatible


def test_of_two_contradictory_proposals_the_better_stays():
    def proposal(gain, **assignments):
        return Proposal(Advice(str(gain), 1 - gain, gain), assignments)

    proposals = [proposal(0.1, width=128), proposal(0.3, width=256), proposal(0.2, width=256, batch=8), proposal(0.001)]
    assert [advice.gain for advice in select_compatible(proposals)] == [0.3, 0.2]
