# As physionet2012_unfaded.yaml, with a transformer. On a GPU, try `size: paper`.
name: physionet2012_transformer
data:
  format: physionet2012
  path: data/physionet2012
  static: [Age, Gender, Height, Weight]
task:
  kind: mortality
  predict_at: 48h
hold_out: site
network: {size: large}
objective: {fade: false}
training: {batch_size: 128}  # a fold trains on only a few thousand stays
pretraining: {steps: 200}
