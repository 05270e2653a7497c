# This file belongs to the site, and no run can change it. FedWild's docs/site.md lists every key.
format: 1
name: "paper"
# domain: scanner-a   # shared by sites whose images are alike
state: state
data:
  default: data       # a folder of <class>/<image>, a zip or a manifest
device:
  level: 1            # 1 trains the full model; 5 trains a fifth of it
# apps: []            # the hashes of the code that may run here. Unset: any code at all
# methods: []         # the methods that runs may use. Unset: all
# channels: []        # what may leave. Unset: all but samples
send_samples: false   # true lets pictures of a few test images out, for the report
# privacy: {budget: 8.0}
secure_sum:
  key: secure_sum.key
  peers: {
    "dusk": "bff4e1bf2c804dcd7ce09709014fc2902f04375e28c2a37f661a634c2c3dd738",
    "paper": "9827bd3417e5cbedb55eaf802299a7501aefe9238f3d751bc06a5bf7d79ccb3d",
    "rust": "7c63a76d29703a1b2ee0dc80b011f21f98202d33567f24820765e2463cb34261"
  }
