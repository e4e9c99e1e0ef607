# physionet2012.yaml with the paper's 40-million-parameter transformer and its methods. It needs a GPU.
name: physionet2012, the paper's model
data:
  format: physionet2012
  path: data/physionet2012
  static: [Age, Gender, Height, Weight]
task:
  kind: mortality
  predict_at: 48h
hold_out: site
methods: paper
network: {size: paper}
training: {batch_size: 128}
local_curve: false
