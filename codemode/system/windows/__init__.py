"""Windows, through pywin32."""
