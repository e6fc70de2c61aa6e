# Starter policy f65813658b8d. An export replaces it only while it is unedited.
# The exceptions that the model itself asks for. Later rules win, so general ones go first, such as
#   - {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16}
version: 1
rules:
