"""Files in and out: npz, HLO and tuning protobufs, the dataset tree, downloads and submissions."""
