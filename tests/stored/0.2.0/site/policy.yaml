format: 1
name: rust-0
state: state
data: {default: data}
privacy: {budget: 5}
apps: any
