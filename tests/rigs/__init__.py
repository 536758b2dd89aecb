"""What the tests run obk against: stand-ins, fakes and a scripted model."""
