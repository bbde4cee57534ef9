"""Call the machine code: pack its arguments, run it over rows or training steps, and cache it."""
