"""What each release offered and stored, and the tests that hold obk to it. record.py adds a release."""
