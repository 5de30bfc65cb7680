# defaults.yaml with SAC, whose alpha is the temperature in units of cost. Its other settings were chosen
# on noise-free cost alone. It takes half an hour on two cores.
name: sac
alphas: [0, 0.3, 1, 3, 10]
training: {algorithm: sac}
systems:
  - {name: lorenz, env: lorenz, training: {steps: 100_000}}
  - {name: ks, env: ks, training: {steps: 150_000}}
